"""A `Gate` inside an agent framework. Each module needs the extra of its name."""
