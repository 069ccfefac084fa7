import _checkout
_checkout.main("compare")
