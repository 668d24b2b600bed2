"""What an operator does to a running installation: rollouts, erasure and republishing."""
