"""What training reads: the normalized frame, batches of views, and the Gaussians to start from."""
