"""The options of each command. Heavy imports wait, so that `--help` is quick."""
