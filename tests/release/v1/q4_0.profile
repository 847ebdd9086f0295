qloom-profile 1
isa portable

# Every knob is turned. These values were chosen, not timed.
matmul f32 dc9482467d8d4255 streams=2 ahead=512 tokens=2 cache=96 spread=256 # ggml.q4_0
quantize f32 dc9482467d8d4255 slab=2048 ahead=2 unroll=2 # ggml.q4_0
dequantize f32 dc9482467d8d4255 stream=32 slab=8192 # ggml.q4_0

end d6a404a0fa465be6
