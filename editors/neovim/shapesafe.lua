vim.lsp.config("shapesafe", {
  cmd = { "shapesafe", "lsp" },
  filetypes = { "python" },
  root_markers = { "pyproject.toml", ".git" },
})
vim.lsp.enable("shapesafe")
vim.lsp.inlay_hint.enable()
