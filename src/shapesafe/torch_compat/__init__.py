"""Every private or version-dependent use of torch, chosen by probing for what is there."""
