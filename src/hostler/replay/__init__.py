"""What some pools would have made of past jobs: the traces, the model and its figures."""
