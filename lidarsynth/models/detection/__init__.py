"""Finding people in a whole sweep: ground, proposals, a verifier network and its scores."""
