trial = files('trial.c', 'values.c')

suites += {
  'apot': trial + files('apot.c'),
  'burn': trial + files('burn.c'),
  'formats': files('formats.c'),
  'keras': trial + files('keras.c'),
  'keras_gptq': trial + files('keras_gptq.c'),
  'paddle': trial + files('paddle.c'),
  'torch': trial + files('torch.c'),
}
