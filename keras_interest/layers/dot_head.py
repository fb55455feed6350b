from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_rank,
    serializable,
)


@serializable
class DotHead(MaskConsumingLayer):
    """Scores each candidate `q` by its product with one vector `v` for the request.

        logit = (v + b)ᵀq

    The learned `b` ranks the items for a request of which nothing is known. All rows may share one
    row of candidates, `(1, C, D)`; thousands of them then cost a single matrix product.

    Examples:
        >>> requests, candidates = np.ones((2, 8)), np.ones((1, 500, 8))
        >>> tuple(DotHead()(requests, candidates).shape)
        (2, 500)
    """

    def build(self, request_shape: Shape, candidates_shape: Shape) -> None:
        check_rank("request", request_shape, "(B, D)")
        check_rank("candidates", candidates_shape, "(B, C, D)")
        self.bias = self.add_weight((request_shape[-1],), "zeros", name="bias")

    def call(self, request: Tensor, candidates: Tensor) -> Tensor:
        """Map `request` `(B, D)` and `candidates` `(B or 1, C, D)` to logits `(B, C)`."""
        rows, (slates, count, _) = ops.shape(request)[0], ops.shape(candidates)
        request, candidates = self.request_side(request), self.item_side(candidates)
        by_slate = ops.reshape(request, (slates, rows // slates, request.shape[-1]))
        return ops.reshape(ops.matmul(by_slate, ops.swapaxes(candidates, 1, 2)), (rows, count))

    def request_side(self, request: Tensor) -> Tensor:
        """Return the request's vector, whose product with an item's vector is the logit."""
        return request + self.bias

    def item_side(self, candidates: Tensor) -> Tensor:
        """Return the candidates' vectors, as they enter that product."""
        return candidates

    def compute_output_shape(self, request_shape: Shape, candidates_shape: Shape) -> Shape:
        return (request_shape[0], candidates_shape[1])
