import _checkout
_checkout.main("plan")
