"""The engines, which simulate replications. `interface` says what one owes, and `choice` lists them."""
