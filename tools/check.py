import _checkout
_checkout.main("check")
