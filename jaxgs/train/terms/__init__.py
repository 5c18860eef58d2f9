"""Terms of the loss: their interface, and those that come with jaxgs."""
