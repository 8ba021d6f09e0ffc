"""One module for each command, with the command in `command`."""
