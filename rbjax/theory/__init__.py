"""What can be known without simulating N arms."""
