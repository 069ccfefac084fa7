import _checkout
_checkout.main("attention")
