"""An LSTM over packed sequences, which does no arithmetic on padding. Its gates are in Keras' order.

Rows are sorted by descending length and tokens are stored time-major, so the active rows of each time step
are a prefix. The gradient is explicit, so that each kernel's is one matrix product over all tokens.
"""

from typing import Any

import tensorflow as tf


def compute_last_outputs(
    ids: tf.Tensor, embedding: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tf.Tensor:
    """Returns the output after each row's last id, (rows, width), and zeros for an empty row.

    `kernel` is the input kernel followed by the recurrent kernel.
    """
    lengths = tf.reduce_sum(tf.sign(ids), axis=1)
    order = tf.argsort(lengths, direction="DESCENDING", stable=True)
    time_major = tf.transpose(tf.gather(ids, order)[:, : tf.maximum(tf.reduce_max(lengths), 1)])
    row_counts = tf.reduce_sum(tf.sign(time_major), axis=1)  # (time steps,)
    starts = tf.cumsum(row_counts, exclusive=True)
    # Text has far fewer distinct characters than tokens, so each is projected once and then gathered.
    distinct_ids, token_indexes = tf.unique(tf.boolean_mask(time_major, time_major > 0))
    input_width = tf.shape(embedding)[1]
    projected = tf.nn.bias_add(tf.matmul(tf.gather(embedding, distinct_ids), kernel[:input_width]), bias)
    outputs = tf.custom_gradient(
        lambda inputs, weights: _run_recurrence(inputs, weights, starts, row_counts)
    )(tf.gather(projected, token_indexes), kernel[input_width:])
    last_indexes = tf.gather(starts, tf.maximum(lengths - 1, 0)) + tf.math.invert_permutation(order)
    return tf.gather(tf.pad(outputs, [[1, 0], [0, 0]]), (last_indexes + 1) * tf.sign(lengths))


def _run_recurrence(
    projections: tf.Tensor, kernel: tf.Tensor, starts: tf.Tensor, row_counts: tf.Tensor
) -> tuple[tf.Tensor, Any]:
    """Returns the output at each token and its gradient function. `projections` is (tokens, 4 × width)."""
    step_count, width = tf.size(row_counts), tf.shape(kernel)[0]

    def step_forward(
        step: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor, saved: list[Any]
    ) -> tuple[Any, ...]:
        start, row_count = tf.gather(starts, step), tf.gather(row_counts, step)
        hidden, cell = hidden[:row_count], cell[:row_count]
        logits = tf.split(projections[start : start + row_count] + tf.matmul(hidden, kernel), 4, axis=1)
        input_gate, forget_gate, output_gate = (tf.sigmoid(logits[index]) for index in (0, 1, 3))
        candidate = tf.tanh(logits[2])
        next_cell = forget_gate * cell + input_gate * candidate
        cell_tanh = tf.tanh(next_cell)
        values = (hidden, cell, input_gate, forget_gate, candidate, output_gate, cell_tanh)
        saved = [array.write(step, value) for array, value in zip(saved, values, strict=True)]
        return step + 1, output_gate * cell_tanh, next_cell, saved

    zeros = tf.zeros([row_counts[0], width])
    arrays = [_make_tensor_array(step_count) for _ in range(7)]
    hiddens, cells, input_gates, forget_gates, candidates, output_gates, cell_tanhs = (
        array.concat()
        for array in _run_loop(lambda step, *_: step < step_count, step_forward, 0, zeros, arrays)
    )

    def compute_gradients(output_gradients: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        sigmoid_grad, tanh_grad = tf.raw_ops.SigmoidGrad, tf.raw_ops.TanhGrad
        cell_derivatives = tanh_grad(y=cell_tanhs, dy=output_gates)
        gate_derivatives = tf.concat(
            [
                sigmoid_grad(y=input_gates, dy=candidates),
                sigmoid_grad(y=forget_gates, dy=cells),
                tanh_grad(y=candidates, dy=input_gates),
                sigmoid_grad(y=output_gates, dy=cell_tanhs),
            ],
            1,
        )
        output_gradients, transposed = tf.convert_to_tensor(output_gradients), tf.transpose(kernel)

        def step_backward(
            step: tf.Tensor, hidden_gradient: tf.Tensor, cell_gradient: tf.Tensor, saved: Any
        ) -> tuple[Any, ...]:
            start, row_count = tf.gather(starts, step), tf.gather(row_counts, step)
            tokens = slice(start, start + row_count)
            padding = [[0, row_count - tf.shape(cell_gradient)[0]], [0, 0]]  # for the rows that end here
            hidden_gradient = tf.pad(hidden_gradient, padding) + output_gradients[tokens]
            cell_gradient = tf.pad(cell_gradient, padding) + hidden_gradient * cell_derivatives[tokens]
            logit_gradient = tf.concat([*[cell_gradient] * 3, hidden_gradient], 1) * gate_derivatives[tokens]
            return (
                step - 1,
                tf.matmul(logit_gradient, transposed),
                cell_gradient * forget_gates[tokens],
                saved.write(step, logit_gradient),
            )

        projection_gradients = _run_loop(
            lambda step, *_: step >= 0,
            step_backward,
            step_count - 1,
            zeros[:0],
            _make_tensor_array(step_count),
        ).concat()
        return projection_gradients, tf.matmul(hiddens, projection_gradients, transpose_a=True)

    return output_gates * cell_tanhs, compute_gradients


def _make_tensor_array(size: tf.Tensor) -> tf.TensorArray:
    return tf.TensorArray(tf.float32, size, infer_shape=False, element_shape=[None, None])


def _run_loop(condition: Any, body: Any, step: Any, state: tf.Tensor, arrays: Any) -> Any:
    """Carries two states, whose row count changes from step to step, and returns the arrays."""
    matrix, unknown = tf.TensorShape([None, None]), tf.TensorShape(None)
    shapes = (tf.TensorShape([]), matrix, matrix, tf.nest.map_structure(lambda _: unknown, arrays))
    return tf.while_loop(condition, body, (step, state, state, arrays), shapes, parallel_iterations=1)[3]
