import _checkout
_checkout.main("build-index")
