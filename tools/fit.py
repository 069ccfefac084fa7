import _checkout
_checkout.main("fit")
