<abi-corpus version='2.1' soname='libtransport.so.1'>
  <elf-function-symbols>
    <elf-symbol name='tp_alloc' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_arm' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_atomic' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_cancel' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_card_format' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_card_parse' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_check_file' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_close' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_deregister' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_descriptor' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_endpoint_card' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_flush' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_free' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_get' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_inspect' version='TRANSPORT_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_invoke' version='TRANSPORT_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_last_error' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_map' version='TRANSPORT_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_open' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_peer_add' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_peer_connect' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_peer_context' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_peer_next' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_peer_query' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_peer_remove' version='TRANSPORT_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_peer_set_context' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_peer_set_rank' version='TRANSPORT_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_poll' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_probe' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_put' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_recv' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_recv_claimed' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_recv_multi' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_recvv' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_register' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_send' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_sendv' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_set_tag_format' version='TRANSPORT_1.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_status_text' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_survey' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_version' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_wait' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tp_wake' version='TRANSPORT_1.0' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='&lt;artificial&gt;-2b45a' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='a84c031d'/>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='8192' id='b54ce520'>
      <subrange length='1024' type-id='f0981eeb' id='c60446f8'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='2048' id='d1617432'>
      <subrange length='256' type-id='f0981eeb' id='36e5b9fa'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='256' id='16dc656a'>
      <subrange length='32' type-id='f0981eeb' id='ae5bde82'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='768' id='53f428e8'>
      <subrange length='96' type-id='f0981eeb' id='1df62250'/>
    </array-type-def>
    <type-decl name='int' size-in-bits='32' id='95e97e5e'/>
    <class-decl name='tp_card' size-in-bits='512' is-struct='yes' visibility='default' id='61f56520'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='bytes' type-id='b1888bf8' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_completion' size-in-bits='512' is-struct='yes' visibility='default' id='f0f21c00'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='context' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='peer' type-id='9cb7f358' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='tag' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='length' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='buffer' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='error' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='data' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='416'>
        <var-decl name='flags' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='status' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='480'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_counters' size-in-bits='640' is-struct='yes' visibility='default' id='9b3ea0ab'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='messages_sent' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes_sent' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='messages_received' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='bytes_received' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='unexpected_messages' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='unexpected_bytes' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='reconnects' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='fallbacks' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='pushed' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='fetched' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_options' size-in-bits='192' is-struct='yes' visibility='default' id='bb0af224'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='settings' type-id='13956559' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_peer_info' size-in-bits='12928' is-struct='yes' visibility='default' id='49e43dbb'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='status' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='card' type-id='5f356aef' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='608'>
        <var-decl name='name' type-id='53f428e8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1376'>
        <var-decl name='provider' type-id='16dc656a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1632'>
        <var-decl name='entry' type-id='d1617432' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='3680'>
        <var-decl name='detail' type-id='b54ce520' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='11904'>
        <var-decl name='frame_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='11968'>
        <var-decl name='eager_limit' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='12032'>
        <var-decl name='counters' type-id='ab3e7660' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='12672'>
        <var-decl name='cipher' type-id='16dc656a' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__uint32_t' type-id='f0981eec' id='62f1140c'/>
    <typedef-decl name='__uint64_t' type-id='f0981eeb' id='8910171f'/>
    <typedef-decl name='size_t' type-id='f0981eeb' id='b59d7dce'/>
    <typedef-decl name='tp_card' type-id='61f56520' id='5f356aef'/>
    <typedef-decl name='tp_completion' type-id='f0f21c00' id='560d44d7'/>
    <typedef-decl name='tp_counters' type-id='9b3ea0ab' id='ab3e7660'/>
    <typedef-decl name='tp_endpoint' type-id='96d2970f' id='9d36c1ac'/>
    <typedef-decl name='tp_options' type-id='bb0af224' id='9a2cb415'/>
    <typedef-decl name='tp_peer' type-id='7cc8d20a' id='29ea5979'/>
    <typedef-decl name='tp_peer_info' type-id='49e43dbb' id='400f92ca'/>
    <typedef-decl name='uint32_t' type-id='62f1140c' id='8f92235e'/>
    <typedef-decl name='uint64_t' type-id='8910171f' id='9c313c2d'/>
    <type-decl name='unsigned char' size-in-bits='8' id='002ac4a6'/>
    <array-type-def dimensions='1' type-id='002ac4a6' size-in-bits='512' id='b1888bf8'>
      <subrange length='64' type-id='f0981eeb' id='b10be967'/>
    </array-type-def>
    <type-decl name='unsigned int' size-in-bits='32' id='f0981eec'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='f0981eeb'/>
    <pointer-type-def type-id='a84c031d' size-in-bits='64' id='26a90f95'/>
    <qualified-type-def type-id='a84c031d' const='yes' id='9b45d938'/>
    <pointer-type-def type-id='9b45d938' size-in-bits='64' id='80f4b756'/>
    <qualified-type-def type-id='80f4b756' const='yes' id='b99c00c9'/>
    <pointer-type-def type-id='b99c00c9' size-in-bits='64' id='13956559'/>
    <qualified-type-def type-id='5f356aef' const='yes' id='3bb9921f'/>
    <pointer-type-def type-id='3bb9921f' size-in-bits='64' id='3a21296f'/>
    <qualified-type-def type-id='9d36c1ac' const='yes' id='639d543c'/>
    <pointer-type-def type-id='639d543c' size-in-bits='64' id='e6ab5ea2'/>
    <qualified-type-def type-id='9a2cb415' const='yes' id='3c83a165'/>
    <pointer-type-def type-id='3c83a165' size-in-bits='64' id='9236ef5d'/>
    <qualified-type-def type-id='29ea5979' const='yes' id='692cdf09'/>
    <pointer-type-def type-id='692cdf09' size-in-bits='64' id='b4a34419'/>
    <pointer-type-def type-id='5f356aef' size-in-bits='64' id='830569f6'/>
    <pointer-type-def type-id='560d44d7' size-in-bits='64' id='ebb18796'/>
    <pointer-type-def type-id='9d36c1ac' size-in-bits='64' id='5c8ab6b7'/>
    <pointer-type-def type-id='5c8ab6b7' size-in-bits='64' id='4b5d7927'/>
    <pointer-type-def type-id='29ea5979' size-in-bits='64' id='9cb7f358'/>
    <pointer-type-def type-id='9cb7f358' size-in-bits='64' id='27943c76'/>
    <pointer-type-def type-id='400f92ca' size-in-bits='64' id='3d648bab'/>
    <pointer-type-def type-id='48b5725f' size-in-bits='64' id='eaa32e2f'/>
    <type-decl name='void' id='48b5725f'/>
    <function-decl name='tp_version' mangled-name='tp_version' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_version@@TRANSPORT_1.0'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='tp_status_text' mangled-name='tp_status_text' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_status_text@@TRANSPORT_1.0'>
      <parameter type-id='95e97e5e' name='status'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='tp_last_error' mangled-name='tp_last_error' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_last_error@@TRANSPORT_1.0'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='tp_open' mangled-name='tp_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_open@@TRANSPORT_1.0'>
      <parameter type-id='9236ef5d' name='options'/>
      <parameter type-id='4b5d7927' name='endpoint'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_close' mangled-name='tp_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_close@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_endpoint_card' mangled-name='tp_endpoint_card' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_endpoint_card@@TRANSPORT_1.0'>
      <parameter type-id='e6ab5ea2' name='endpoint'/>
      <return type-id='3a21296f'/>
    </function-decl>
    <function-decl name='tp_card_format' mangled-name='tp_card_format' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_card_format@@TRANSPORT_1.0'>
      <parameter type-id='3a21296f' name='card'/>
      <parameter type-id='26a90f95' name='text'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tp_card_parse' mangled-name='tp_card_parse' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_card_parse@@TRANSPORT_1.0'>
      <parameter type-id='80f4b756' name='text'/>
      <parameter type-id='830569f6' name='card'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_peer_add' mangled-name='tp_peer_add' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_peer_add@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='3a21296f' name='card'/>
      <parameter type-id='27943c76' name='peer'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_peer_connect' mangled-name='tp_peer_connect' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_peer_connect@@TRANSPORT_1.0'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_peer_next' mangled-name='tp_peer_next' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_peer_next@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='9cb7f358' name='previous'/>
      <return type-id='9cb7f358'/>
    </function-decl>
    <function-decl name='tp_peer_remove' mangled-name='tp_peer_remove' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_peer_remove@@TRANSPORT_1.1'>
      <parameter type-id='9cb7f358' name='peer'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_peer_set_context' mangled-name='tp_peer_set_context' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_peer_set_context@@TRANSPORT_1.0'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tp_peer_set_rank' mangled-name='tp_peer_set_rank' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_peer_set_rank@@TRANSPORT_1.1'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='95e97e5e' name='rank'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tp_peer_context' mangled-name='tp_peer_context' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_peer_context@@TRANSPORT_1.0'>
      <parameter type-id='b4a34419' name='peer'/>
      <return type-id='eaa32e2f'/>
    </function-decl>
    <function-decl name='tp_peer_query' mangled-name='tp_peer_query' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_peer_query@@TRANSPORT_1.0'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='3d648bab' name='info'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_poll' mangled-name='tp_poll' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_poll@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='ebb18796' name='completions'/>
      <parameter type-id='95e97e5e' name='capacity'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_wait' mangled-name='tp_wait' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_wait@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='ebb18796' name='completions'/>
      <parameter type-id='95e97e5e' name='capacity'/>
      <parameter type-id='95e97e5e' name='timeout_ms'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_wake' mangled-name='tp_wake' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_wake@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tp_descriptor' mangled-name='tp_descriptor' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_descriptor@@TRANSPORT_1.0'>
      <parameter type-id='e6ab5ea2' name='endpoint'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_arm' mangled-name='tp_arm' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_arm@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_send' mangled-name='tp_send' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_send@@TRANSPORT_1.0'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='length'/>
      <parameter type-id='9c313c2d' name='tag'/>
      <parameter type-id='8f92235e' name='data'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <class-decl name='tp_endpoint' is-struct='yes' visibility='default' is-declaration-only='yes' id='96d2970f'/>
    <class-decl name='tp_peer' is-struct='yes' visibility='default' is-declaration-only='yes' id='7cc8d20a'/>
  </abi-instr>
  <abi-instr address-size='64' path='&lt;artificial&gt;-3c348' language='LANG_C11'>
    <type-decl name='double' size-in-bits='64' id='a0eb0f08'/>
    <enum-decl name='tp_atomic_kind' id='5091dbcf'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='TP_ATOMIC_READ' value='0'/>
      <enumerator name='TP_ATOMIC_ADD' value='1'/>
      <enumerator name='TP_ATOMIC_SWAP' value='2'/>
      <enumerator name='TP_ATOMIC_COMPARE_SWAP' value='3'/>
      <enumerator name='TP_ATOMIC_AND' value='4'/>
      <enumerator name='TP_ATOMIC_OR' value='5'/>
      <enumerator name='TP_ATOMIC_XOR' value='6'/>
      <enumerator name='TP_ATOMIC_MULTIPLY' value='7'/>
      <enumerator name='TP_ATOMIC_MIN' value='8'/>
      <enumerator name='TP_ATOMIC_MAX' value='9'/>
      <enumerator name='TP_ATOMIC_LOGICAL_AND' value='10'/>
      <enumerator name='TP_ATOMIC_LOGICAL_OR' value='11'/>
      <enumerator name='TP_ATOMIC_LOGICAL_XOR' value='12'/>
      <enumerator name='TP_ATOMIC_COMPARE_SWAP_NE' value='13'/>
      <enumerator name='TP_ATOMIC_COMPARE_SWAP_LT' value='14'/>
      <enumerator name='TP_ATOMIC_COMPARE_SWAP_LE' value='15'/>
      <enumerator name='TP_ATOMIC_COMPARE_SWAP_GT' value='16'/>
      <enumerator name='TP_ATOMIC_COMPARE_SWAP_GE' value='17'/>
      <enumerator name='TP_ATOMIC_MASKED_SWAP' value='18'/>
      <enumerator name='TP_ATOMIC_SIGNED' value='256'/>
      <enumerator name='TP_ATOMIC_FLOAT' value='512'/>
    </enum-decl>
    <enum-decl name='tp_fact_kind' id='b317d21e'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='TP_FACT_ENTRY' value='0'/>
      <enumerator name='TP_FACT_SETTING' value='1'/>
      <enumerator name='TP_FACT_PROBLEM' value='2'/>
      <enumerator name='TP_FACT_FILE' value='3'/>
    </enum-decl>
    <enum-decl name='tp_observation_kind' id='d2d5bf5c'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='TP_SEEN_ENDPOINT' value='0'/>
      <enumerator name='TP_SEEN_PEER' value='1'/>
      <enumerator name='TP_SEEN_RECEIVE' value='2'/>
      <enumerator name='TP_SEEN_PROBE' value='3'/>
      <enumerator name='TP_SEEN_UNEXPECTED' value='4'/>
      <enumerator name='TP_SEEN_SEND' value='5'/>
      <enumerator name='TP_SEEN_ONE_SIDED' value='6'/>
    </enum-decl>
    <class-decl name='iovec' size-in-bits='128' is-struct='yes' visibility='default' id='0f042891'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='iov_base' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='iov_len' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_atomic_spec' size-in-bits='448' is-struct='yes' visibility='default' id='daf164af'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kind' type-id='d37c6d0b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='width' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='key' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='address' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='operand' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='expected' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='previous' type-id='eaa32e2f' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_fact' size-in-bits='832' is-struct='yes' visibility='default' id='ebea72a0'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kind' type-id='be4d5b32' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='file' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='line' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='message' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='provider' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='library' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='device' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='port' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='608'>
        <var-decl name='status' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='value' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='fallback' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='origin' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_layout' size-in-bits='384' is-struct='yes' visibility='default' id='788b5b34'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='iov' type-id='2c556848' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='iov_count' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='copy' type-id='3d43e3c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='state' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='length' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_observation' size-in-bits='1024' is-struct='yes' visibility='default' id='f5f520ac'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kind' type-id='cbdd3128' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='flags' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='id' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='rank' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='status' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='age' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='tag' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='ignore' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='length' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='provider' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='detail' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='counters' type-id='8d5a866e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='tag_format' type-id='4ad48cc7' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_region_spec' size-in-bits='448' is-struct='yes' visibility='default' id='ae1202dc'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='base' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='length' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='flags' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='memory_type' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='key' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='context' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='handler' type-id='6ed407c5' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_tag_format' size-in-bits='256' is-struct='yes' visibility='default' id='5d6977c0'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='tag' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='communicator' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='collective' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='acknowledgement' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='tp_atomic_kind' type-id='5091dbcf' id='d37c6d0b'/>
    <typedef-decl name='tp_atomic_spec' type-id='daf164af' id='5c38ca36'/>
    <typedef-decl name='tp_fact' type-id='ebea72a0' id='d5900f4f'/>
    <typedef-decl name='tp_fact_kind' type-id='b317d21e' id='be4d5b32'/>
    <typedef-decl name='tp_layout' type-id='788b5b34' id='e3f661cf'/>
    <typedef-decl name='tp_message' type-id='4afaddd1' id='d366d4f4'/>
    <typedef-decl name='tp_observation' type-id='f5f520ac' id='373b23fd'/>
    <typedef-decl name='tp_observation_kind' type-id='d2d5bf5c' id='cbdd3128'/>
    <typedef-decl name='tp_observer' type-id='a3f71f80' id='b5c2afc7'/>
    <typedef-decl name='tp_region' type-id='c6d9c676' id='e8d09f8d'/>
    <typedef-decl name='tp_region_spec' type-id='ae1202dc' id='3fd4f151'/>
    <typedef-decl name='tp_tag_format' type-id='5d6977c0' id='4ad48cc7'/>
    <typedef-decl name='tp_visitor' type-id='106d1cde' id='6732f571'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='9cac1fee'/>
    <qualified-type-def type-id='0f042891' const='yes' id='fb4943b2'/>
    <pointer-type-def type-id='fb4943b2' size-in-bits='64' id='2c556848'/>
    <qualified-type-def type-id='5c38ca36' const='yes' id='dc3c06e6'/>
    <pointer-type-def type-id='dc3c06e6' size-in-bits='64' id='7e7eb324'/>
    <qualified-type-def type-id='ab3e7660' const='yes' id='528c9cb0'/>
    <pointer-type-def type-id='528c9cb0' size-in-bits='64' id='8d5a866e'/>
    <qualified-type-def type-id='d5900f4f' const='yes' id='cf4a4dff'/>
    <pointer-type-def type-id='cf4a4dff' size-in-bits='64' id='26f8864f'/>
    <qualified-type-def type-id='e3f661cf' const='yes' id='e9c082bf'/>
    <pointer-type-def type-id='e9c082bf' size-in-bits='64' id='8f0d908f'/>
    <qualified-type-def type-id='373b23fd' const='yes' id='c5034bad'/>
    <pointer-type-def type-id='c5034bad' size-in-bits='64' id='ab2fe585'/>
    <pointer-type-def type-id='83a5ae91' size-in-bits='64' id='6ed407c5'/>
    <pointer-type-def type-id='d366d4f4' size-in-bits='64' id='54302a79'/>
    <pointer-type-def type-id='54302a79' size-in-bits='64' id='dad2a0a9'/>
    <pointer-type-def type-id='b5c2afc7' size-in-bits='64' id='f80a1b0a'/>
    <pointer-type-def type-id='e8d09f8d' size-in-bits='64' id='c671debc'/>
    <pointer-type-def type-id='c671debc' size-in-bits='64' id='fb416622'/>
    <pointer-type-def type-id='3fd4f151' size-in-bits='64' id='17f25f4a'/>
    <pointer-type-def type-id='6732f571' size-in-bits='64' id='f183e87e'/>
    <pointer-type-def type-id='97fe0e42' size-in-bits='64' id='3d43e3c4'/>
    <pointer-type-def type-id='eaa32e2f' size-in-bits='64' id='63e171df'/>
    <function-decl name='tp_sendv' mangled-name='tp_sendv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_sendv@@TRANSPORT_1.0'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='8f0d908f' name='layout'/>
      <parameter type-id='9c313c2d' name='tag'/>
      <parameter type-id='8f92235e' name='data'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_recv' mangled-name='tp_recv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_recv@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='length'/>
      <parameter type-id='9c313c2d' name='tag'/>
      <parameter type-id='9c313c2d' name='ignore'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_recvv' mangled-name='tp_recvv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_recvv@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='8f0d908f' name='layout'/>
      <parameter type-id='9c313c2d' name='tag'/>
      <parameter type-id='9c313c2d' name='ignore'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_recv_multi' mangled-name='tp_recv_multi' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_recv_multi@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='length'/>
      <parameter type-id='b59d7dce' name='min_free'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_probe' mangled-name='tp_probe' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_probe@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='9c313c2d' name='tag'/>
      <parameter type-id='9c313c2d' name='ignore'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='ebb18796' name='found'/>
      <parameter type-id='dad2a0a9' name='claimed'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_recv_claimed' mangled-name='tp_recv_claimed' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_recv_claimed@@TRANSPORT_1.0'>
      <parameter type-id='54302a79' name='message'/>
      <parameter type-id='8f0d908f' name='layout'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_cancel' mangled-name='tp_cancel' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_cancel@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_alloc' mangled-name='tp_alloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_alloc@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='b59d7dce' name='length'/>
      <parameter type-id='63e171df' name='memory'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_free' mangled-name='tp_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_free@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='eaa32e2f' name='memory'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_register' mangled-name='tp_register' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_register@@TRANSPORT_1.0'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='17f25f4a' name='spec'/>
      <parameter type-id='fb416622' name='region'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_deregister' mangled-name='tp_deregister' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_deregister@@TRANSPORT_1.0'>
      <parameter type-id='c671debc' name='region'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_put' mangled-name='tp_put' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_put@@TRANSPORT_1.0'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='length'/>
      <parameter type-id='9c313c2d' name='key'/>
      <parameter type-id='9c313c2d' name='address'/>
      <parameter type-id='8f92235e' name='data'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_get' mangled-name='tp_get' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_get@@TRANSPORT_1.0'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='eaa32e2f' name='buffer'/>
      <parameter type-id='b59d7dce' name='length'/>
      <parameter type-id='9c313c2d' name='key'/>
      <parameter type-id='9c313c2d' name='address'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_atomic' mangled-name='tp_atomic' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_atomic@@TRANSPORT_1.0'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='7e7eb324' name='spec'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_invoke' mangled-name='tp_invoke' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_invoke@@TRANSPORT_1.1'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='9c313c2d' name='key'/>
      <parameter type-id='eaa32e2f' name='request'/>
      <parameter type-id='b59d7dce' name='length'/>
      <parameter type-id='eaa32e2f' name='reply'/>
      <parameter type-id='b59d7dce' name='reply_length'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_map' mangled-name='tp_map' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_map@@TRANSPORT_1.1'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='9c313c2d' name='key'/>
      <parameter type-id='63e171df' name='memory'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_flush' mangled-name='tp_flush' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_flush@@TRANSPORT_1.0'>
      <parameter type-id='9cb7f358' name='peer'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_survey' mangled-name='tp_survey' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_survey@@TRANSPORT_1.0'>
      <parameter type-id='9236ef5d' name='options'/>
      <parameter type-id='f183e87e' name='visit'/>
      <parameter type-id='eaa32e2f' name='state'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_check_file' mangled-name='tp_check_file' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_check_file@@TRANSPORT_1.0'>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='f183e87e' name='visit'/>
      <parameter type-id='eaa32e2f' name='state'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='tp_set_tag_format' mangled-name='tp_set_tag_format' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_set_tag_format@@TRANSPORT_1.1'>
      <parameter type-id='5c8ab6b7' name='endpoint'/>
      <parameter type-id='4ad48cc7' name='format'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tp_inspect' mangled-name='tp_inspect' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tp_inspect@@TRANSPORT_1.1'>
      <parameter type-id='95e97e5e' name='pid'/>
      <parameter type-id='f80a1b0a' name='observe'/>
      <parameter type-id='eaa32e2f' name='state'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <class-decl name='tp_region' is-struct='yes' visibility='default' is-declaration-only='yes' id='c6d9c676'/>
    <class-decl name='tp_message' is-struct='yes' visibility='default' is-declaration-only='yes' id='4afaddd1'/>
    <function-type size-in-bits='64' id='83a5ae91'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='106d1cde'>
      <parameter type-id='26f8864f'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='a3f71f80'>
      <parameter type-id='ab2fe585'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='97fe0e42'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
</abi-corpus>
