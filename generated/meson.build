kernel_libraries = []
table_list = configure_file(input: 'tables.c.in', output: 'tables.c', configuration: {
  'DECLARATIONS': '',
  'ADDRESSES': '',
})
