"""The stages of the method. None imports another: flows pass values between them."""
