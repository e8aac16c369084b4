"""The review page: its static files, and the routes from which it reads."""
