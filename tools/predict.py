import _checkout
_checkout.main("predict")
