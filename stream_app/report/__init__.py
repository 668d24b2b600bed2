"""What is shown to people: evaluations, versions, live quality and the status."""
