import _checkout
_checkout.main("write-records")
