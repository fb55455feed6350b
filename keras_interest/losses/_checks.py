from keras_interest.layers._common import Tensor


def require_rivals(loss: object, logits: Tensor) -> None:
    """Refuse rows of one candidate, on which a ranking loss is 0 and nothing would be learned."""
    if len(logits.shape) < 2 or logits.shape[-1] == 1:
        raise ValueError(
            f"`{type(loss).__name__}` compares the candidates of a row, so it needs two or more. "
            "For labelled impressions, use `keras_interest.losses.LogLoss`. "
            f"Received: y_pred.shape={tuple(logits.shape)}"
        )


def paired(loss: object, y_true: Tensor, second: str) -> tuple[Tensor, Tensor]:
    """Split `y_true` `(B, C, 2)` into the labels and the values that come beside them."""
    if len(y_true.shape) != 3 or y_true.shape[-1] not in (2, None):
        raise ValueError(
            f"For `{type(loss).__name__}`, `y_true` must have shape (B, C, 2): each label beside "
            f"{second}. Received: y_true.shape={tuple(y_true.shape)}"
        )
    return y_true[..., 0], y_true[..., 1]
