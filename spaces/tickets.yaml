# Routes simulated support tickets: two texts and 12 tags in, a priority and a department out.
data:
  example: tickets
inputs: {title: text, body: text, tags: tags}
heads:
  priority: {kind: score}  # between 0 and 1, trained with cross-entropy on the soft target
  department: {kind: multiclass}

# The search's own trials use cheaper text encoders. To let it try the LSTM too, add
#   space: {text_encoder: [tfidf, pooled, lstm]}
baseline:
  text_encoder: lstm
  vocabulary: 10000
  embedding_width: 64
  lstm_width: 128
  optimizer: rmsprop
  learning_rate: 0.001
  loss_weights: {priority: 1.0, department: 0.2}
  epochs: 5
  batch_size: 32

search:
  time: 120s
