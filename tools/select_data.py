import _checkout
_checkout.main("select-data")
