"""What must hold, judged from the world's side. Each check yields what does not."""
