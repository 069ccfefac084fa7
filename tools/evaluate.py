import _checkout
_checkout.main("evaluate")
