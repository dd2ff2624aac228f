"""What needs a simulator: collecting, labelling and recording."""
