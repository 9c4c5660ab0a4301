"""The console: pages for a browser, served on the web port."""
