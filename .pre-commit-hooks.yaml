- id: shapesafe
  name: shapesafe
  description: Find PyTorch shape, dtype and device mistakes without running the code.
  entry: shapesafe check --force-exclude
  language: python
  # The static checker needs only the standard library; this keeps pip from installing torch.
  additional_dependencies: ["--no-deps"]
  types_or: [python, jupyter]
  # One process sees every file, so a call in one is followed into another.
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
