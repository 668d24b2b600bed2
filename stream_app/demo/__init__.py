"""The whole loop on one machine, with an embedded broker."""
