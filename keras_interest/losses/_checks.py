from keras_interest.layers._common import Tensor


def require_rivals(loss: object, logits: Tensor) -> None:
    """Refuse rows of one candidate, on which a ranking loss is 0 and nothing would be learned."""
    if len(logits.shape) < 2 or logits.shape[-1] == 1:
        raise ValueError(
            f"`{type(loss).__name__}` compares the candidates of a row, so it needs two or more. "
            "For labelled impressions, use `keras_interest.losses.LogLoss`. "
            f"Received: y_pred.shape={tuple(logits.shape)}"
        )
