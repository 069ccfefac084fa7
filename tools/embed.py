import _checkout
_checkout.main("embed")
