import _checkout
_checkout.main("report")
