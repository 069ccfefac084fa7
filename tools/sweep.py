import _checkout
_checkout.main("sweep")
