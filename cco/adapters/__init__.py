"""A `Gate` or a budget inside another framework. Each module needs the extra of its name."""
