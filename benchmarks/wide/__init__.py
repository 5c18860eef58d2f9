"""Every feature through every interface, beside the plain call that it should cost about as much as."""
