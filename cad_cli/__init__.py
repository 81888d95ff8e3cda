"""The `cad` command: parsing and printing."""
