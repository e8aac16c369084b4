"""Shell commands, read as text. Nothing here runs one."""
