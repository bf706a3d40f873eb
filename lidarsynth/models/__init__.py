"""The networks, their tasks and the trainer. Only this package imports torch."""
