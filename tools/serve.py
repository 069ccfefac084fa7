import _checkout
_checkout.main("serve")
