import _checkout
_checkout.main("suggest")
