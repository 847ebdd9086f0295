embed = executable('embed', 'embed.c', c_args: common_args, native: true)

# Follow it with the table's name, then files and directories from the source root.
embed_command = [embed, '@OUTPUT@', '@DEPFILE@', meson.project_source_root()]
