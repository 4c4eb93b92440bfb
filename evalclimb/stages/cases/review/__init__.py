"""People's labels, and the page that collects them."""
