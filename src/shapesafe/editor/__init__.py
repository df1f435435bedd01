"""`shapesafe lsp`: the static checker, kept up to date with an editor's unsaved text."""
