"""The user's files: settings, discovery, sources, notebooks and ignore comments."""
