"""Everything between the command and the three libraries. docs/architecture.md lists the layers."""
