-- The documented settings, in headless Neovim. `make test-neovim` runs it in a copy of the sample.

local function eventually(what, condition)
  assert(vim.wait(60000, condition, 50), "never happened: " .. what)
end

local function hint_on(row)
  for _, found in ipairs(vim.lsp.inlay_hint.get({ bufnr = 0 })) do
    if found.inlay_hint.position.line == row then
      return found.inlay_hint.label, found.inlay_hint.position.character
    end
  end
end

vim.cmd.edit("model.py")
eventually("a hint", function()
  return hint_on(12) == ": float[batch, 8, 13, 13]"
end)

local before = '        "é😀"; pooled'
vim.api.nvim_buf_set_lines(0, 12, 13, true, { before .. " = nn.functional.max_pool2d(maps, 3)" })
eventually("an error", function()
  return #vim.diagnostic.get(0) == 1
end)
local found = vim.diagnostic.get(0)[1]
assert(found.message == "self.head expects 1352 features, got 512", found.message)
assert(found.lnum == 14 and found.col == 15 and found.code == "shape")
eventually("a new hint, after the name", function()
  local label, column = hint_on(12)
  return label == ": float[batch, 8, 8, 8]" and column == #before
end)

vim.api.nvim_win_set_cursor(0, { 14, 9 })
vim.lsp.buf.hover()
eventually("a hover", function()
  local window = vim.b.lsp_floating_preview
  local lines = window and vim.api.nvim_buf_get_lines(vim.api.nvim_win_get_buf(window), 0, -1, true)
  return lines and table.concat(lines):find("axis 0 of the argument `images`", 1, true) ~= nil
end)

vim.api.nvim_win_set_cursor(0, { 15, 16 })
vim.lsp.buf.code_action({ apply = true })
eventually("the quick fix", function()
  return vim.endswith(vim.fn.getline(15), "# type: ignore[shape]") and #vim.diagnostic.get(0) == 0
end)
print("Neovim shows hints, diagnostics and hovers, and applies a quick fix.\n")
