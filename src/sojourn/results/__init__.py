"""What a fit is and answers: estimates, predictions, simulation and the saved file."""
